"""How many nodes to keep on: controllers, their rivals and their tuning.

"The paper" in this package is Zhang, Zhani, Zhang, Zhu, Boutaba and Hellerstein, "Dynamic
Energy-Aware Capacity Provisioning for Cloud Computing Environments" (ICAC 2012),
doi:10.1145/2371536.2371562. Its formulas are taken from the authors' slides.
"""
