def test_status_and_list_show_whose_run_is_whose_only_where_that_differs(lab):
    lab.pipeline()
    lab("submit", "fit", "--seeds", "0", env={"LOGNAME": "first"})
    assert (
        "user"
        not in lab("status", env={"LOGNAME": "first"}).stdout + lab("list", env={"LOGNAME": "first"}).stdout
    )
    lab.env["LOGNAME"] = "second"
    lab("submit", "fit", "--seeds", "0-1")
    rows = [line.split() for line in lab("status").stdout.splitlines()]
    assert [(row[1], row[-1]) for row in rows] == [("seeds", "user"), ("0", "first"), ("1", "second")]
    assert "first,second" in lab("list").stdout
    assert [run["user"] for run in lab.runs()] == ["first", "second"]
