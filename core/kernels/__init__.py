"""Speed tricks: each gives the textbook result, faster. docs/performance.md has their gains."""
