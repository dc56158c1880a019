"""Computing outcomes and histories with either model, and holding one engine to another."""
