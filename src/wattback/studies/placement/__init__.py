"""Places work on machines so that they empty sooner, in batches or as it arrives.

"The paper" in this package is "Exploiting Spatio-Temporal Tradeoffs for Energy Efficient MapReduce
in the Cloud", as Bunte and Kumar's review describes it. The review gives no formulas, so those here
are our reading of its words. The goal is the least cumulative machine uptime: the sum, over the
machines, of the time until each one's last VM ends.
"""
