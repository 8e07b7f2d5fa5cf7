"""SQL for Slurm's resource lists (`cpu=4,mem=8G,gres/gpu:a100=1`) and sizes."""

from wattback.database import Connection

# A MIG profile such as `3g.20gb` is that many sevenths of a card.
_MACROS = r"""
CREATE OR REPLACE MACRO size_unit(text, base, bare) AS
    CASE WHEN instr('KMGTP', upper(right(text, 1))) > 0
         THEN pow(base, instr('KMGTP', upper(right(text, 1)))) ELSE bare END;
CREATE OR REPLACE MACRO sized(text, base, bare) AS
    TRY_CAST(rtrim(text, 'KMGTPkmgtp') AS DOUBLE) * size_unit(text, base, bare);
CREATE OR REPLACE MACRO tres_value(list, name) AS
    nullif(split_part(split_part(',' || list, ',' || name || '=', 2), ',', 1), '');
CREATE OR REPLACE MACRO card_part(model) AS
    coalesce(TRY_CAST(regexp_extract(model, '(\d)g\.\d+gb', 1) AS DOUBLE) / 7, 1);
CREATE OR REPLACE MACRO typed_cards(list) AS list_sum(list_transform(
    regexp_extract_all(list, 'gres/gpu:[^=,]+=\d+'),
    lambda item: TRY_CAST(split_part(item, '=', 2) AS DOUBLE) * card_part(item)));
CREATE OR REPLACE MACRO tres_gpus(list) AS
    CASE WHEN NOT contains(list, 'gres/gpu') THEN 0
         WHEN regexp_matches(list, '\dg\.\d+gb') THEN typed_cards(list)
         ELSE coalesce(TRY_CAST(tres_value(list, 'gres/gpu') AS DOUBLE), typed_cards(list), 0) END;
CREATE OR REPLACE MACRO tres_gpu_model(list) AS
    CASE WHEN contains(list, 'gres/gpu:')
         THEN split_part(split_part(list, 'gres/gpu:', 2), '=', 1) END;
CREATE OR REPLACE MACRO gres_as_tres(gres) AS regexp_replace(
    regexp_replace(gres, '\([^)]*\)|:no_consume', '', 'g'),
    '(^|,)(gpu(:[^:,]+)?):(\d+)', '\1gres/\2=\4', 'g');
"""


def define(db: Connection) -> None:
    db.execute(_MACROS)
