"""Which nodes to trust: their outages, their risk of failing, and the ones on which jobs crash.

"The paper" in this package is Nadeem, Prodan, Fahringer and Keller, "Availability-based Resource
Selection Risk Analysis in the Grid", CoreGRID Technical Report TR-0169 (2008).
"""
