"""Running a study: planning, cached shards, jobs, and publishing into a results folder."""
