"""Pages and figures. They import matplotlib, so import them late."""
