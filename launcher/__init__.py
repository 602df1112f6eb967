"""Commands, local swarms, containers, fault scenarios and reports. The launcher takes no part in a job."""
