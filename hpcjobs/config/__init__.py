"""Read the project's files into typed values, with errors that name the file and the line."""
