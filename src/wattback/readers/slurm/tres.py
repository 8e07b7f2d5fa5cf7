"""SQL for Slurm's resource lists (`cpu=4,mem=8G,gres/gpu:a100=1`), `Gres=` lists and sizes."""

from wattback.core.database import Connection

_SIZES = r"""
CREATE OR REPLACE MACRO size_unit(text, base, bare) AS
    CASE WHEN instr('KMGTP', upper(right(text, 1))) > 0
         THEN pow(base, instr('KMGTP', upper(right(text, 1)))) ELSE bare END;
CREATE OR REPLACE MACRO sized(text, base, bare) AS
    TRY_CAST(rtrim(text, 'KMGTPkmgtp') AS DOUBLE) * size_unit(text, base, bare);
-- A spreadsheet may have given bytes thousands marks, or a size a decimal comma.
CREATE OR REPLACE MACRO size_bytes(text) AS CASE
    WHEN regexp_full_match(text, '\d+([kKMGTP]|\.\d\d?[kKMGTP])?') THEN sized(text, 1024, 1)
    WHEN regexp_full_match(text, '[1-9]\d{0,2}([,. ''\x{a0}\x{202f}]\d{3})+')
        THEN CAST(regexp_replace(text, '\D', '', 'g') AS DOUBLE)
    WHEN regexp_full_match(text, '(?i)\d+(\.\d+|,\d\d?|,\d{4,})?(e\+?\d\d?|[kmgtp])?')
        THEN sized(replace(text, ',', '.'), 1024, 1) END;
"""
# A MIG profile such as `3g.20gb` is that many sevenths of a card; an A30 has only four parts.
# A card's memory comes in eighths, of which a `3g` profile takes four.
_MIG = r"""
CREATE OR REPLACE MACRO mig_parts(model) AS
    TRY_CAST(regexp_extract(model, '(\d)g\.\d+gb', 1) AS DOUBLE);
CREATE OR REPLACE MACRO card_part(model) AS coalesce(
    mig_parts(model) / CASE WHEN regexp_matches(model, '1g\.6gb|2g\.12gb|4g\.24gb') THEN 4
                            ELSE 7 END, 1);
CREATE OR REPLACE MACRO memory_part(model) AS
    CASE WHEN mig_parts(model) = 3 THEN 0.5 WHEN card_part(model) = mig_parts(model) / 7
         THEN mig_parts(model) / 8 ELSE card_part(model) END;
"""
_TRES = r"""
CREATE OR REPLACE MACRO tres_value(list, name) AS
    nullif(split_part(split_part(',' || list, ',' || name || '=', 2), ',', 1), '');
CREATE OR REPLACE MACRO item_count(item) AS sized(split_part(item, '=', 2), 1024, 1);
CREATE OR REPLACE MACRO total_count(items) AS
    list_sum(list_transform(items, lambda item: item_count(item)));
CREATE OR REPLACE MACRO total_cards(items) AS
    list_sum(list_transform(items, lambda item: item_count(item) * card_part(item)));
CREATE OR REPLACE MACRO typed_gpus(list) AS regexp_extract_all(list, 'gres/gpu:[^=,]+=\d+');
-- The plain count includes the typed ones, and counts each MIG instance as one.
CREATE OR REPLACE MACRO tres_gpus(list) AS
    CASE WHEN NOT contains(list, 'gres/gpu') THEN 0
         WHEN regexp_matches(list, '\dg\.\d+gb')
         THEN total_cards(typed_gpus(list)) + greatest(
             0, TRY_CAST(tres_value(list, 'gres/gpu') AS DOUBLE) - total_count(typed_gpus(list)))
         ELSE coalesce(TRY_CAST(tres_value(list, 'gres/gpu') AS DOUBLE),
                       total_count(typed_gpus(list)), 0) END;
CREATE OR REPLACE MACRO tres_slices(list) AS nullif(coalesce(
    total_count(regexp_extract_all(list, 'gres/(shard|mps)=[^,]+')),
    total_count(regexp_extract_all(list, 'gres/(shard|mps):[^=,]+=[^,]+'))), 0);
CREATE OR REPLACE MACRO tres_gpu_model(list) AS
    nullif(coalesce(nullif(regexp_extract(list, 'gres/gpu:([^=,]+)', 1), ''),
                    regexp_extract(list, 'gres/(?:shard|mps):([^=,]+)', 1)), '');
"""
# In a Gres list, such as `gpu:a100:2(S:0),shard:8`, every item counts, and the default count is 1.
_GRES = r"""
CREATE OR REPLACE MACRO gres_items(gres, names) AS list_transform(
    list_filter(string_split(regexp_replace(gres, '\([^)]*\)|:no_consume|"', '', 'g'), ','),
                lambda item: list_contains(names, lower(split_part(item, ':', 1)))),
    lambda item: CASE WHEN regexp_matches(item, ':\d+[KkMm]?$')
                      THEN regexp_replace(item, ':([^:]*)$', '=\1') ELSE item || '=1' END);
CREATE OR REPLACE MACRO gres_gpus(gres) AS
    CASE WHEN gres IS NOT NULL THEN coalesce(total_cards(gres_items(gres, ['gpu'])), 0) END;
CREATE OR REPLACE MACRO gres_slices(gres) AS
    nullif(total_count(gres_items(gres, ['shard', 'mps'])), 0);
CREATE OR REPLACE MACRO gres_gpu_model(gres) AS nullif(
    regexp_extract(array_to_string(gres_items(gres, ['gpu']), ','), ':([^=,]+)', 1), '');
-- The fewest whole cards that have the computing parts and the memory for a node's items.
CREATE OR REPLACE MACRO whole_cards(items) AS ceil(round(greatest(
    total_cards(items),
    list_sum(list_transform(items, lambda item: item_count(item) * memory_part(item)))), 6));
"""


def define(db: Connection) -> None:
    """Define the SQL macros that read sizes, resource lists and MIG profiles."""
    db.execute(_SIZES + _MIG + _TRES + _GRES)
