"""Memory that outlives a thread: items under namespaces, with search and expiry."""
