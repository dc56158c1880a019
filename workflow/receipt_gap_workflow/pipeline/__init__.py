"""What the Snakefile needs: the names of the work, each rule's job, and publishing."""
