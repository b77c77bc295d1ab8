"""The labeling page's routes, authentication, session and training job."""
