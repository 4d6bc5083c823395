"""The risk of a rule at each theta, its Bayes risk, and the Bayes rules that minimise that."""
