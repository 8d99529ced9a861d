"""The subcommands of `gipl`. Each reads its arguments, calls the library and prints."""
