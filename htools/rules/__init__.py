"""Hard placement rules, set by tags: required node tags, host memory, and limits on replicas."""
