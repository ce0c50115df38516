"""From flags, variables and the policy file to a Policy."""
