"""Random models, solved by every back end and held against CVXPY, their own duals and other units."""
