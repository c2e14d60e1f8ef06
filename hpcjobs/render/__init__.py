"""Turn a plan into script text. Nothing here reads run state or depends on who renders, or where."""
