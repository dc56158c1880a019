"""From runs to tallies, figures and the files of a results folder."""
