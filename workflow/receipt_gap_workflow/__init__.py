"""Everything that touches the outside: files, jobs, pages and the command line."""
