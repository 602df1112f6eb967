"""What jobs are made of: steps and sums, kinds of target, rules and pooled statistics. No sockets and no clock."""
