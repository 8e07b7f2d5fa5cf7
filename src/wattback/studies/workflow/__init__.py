"""Task graphs: what failures cost one, and what protects it.

"The paper" in this package is Nguyen and Shi, "Toward Waste-Free Cloud Computing".
"""
