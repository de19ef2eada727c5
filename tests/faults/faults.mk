## Failing the Nth allocation or system call.
