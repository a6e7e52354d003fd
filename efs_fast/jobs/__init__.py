"""Many videos and questions: manifests in, a file of results out, in this process or on Ray."""
