"""Everything that depends on the compiler, on threads or on an instruction set."""
