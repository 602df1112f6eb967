"""The maths, one method a file, each written as the code that one agent runs. No sockets and no clock."""
