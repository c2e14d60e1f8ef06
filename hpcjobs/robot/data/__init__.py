"""Reading and recording demonstrations in ManiSkill's trajectory format."""
