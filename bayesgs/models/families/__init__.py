"""The response's distribution given its mean. Each file has one."""
