from offscript.cli.console import table


def test_a_table_aligns_words_left_and_figures_right(capsys):
    table(["step", "share", "count"], [["greet", "100%", 1200], ["say goodbye", "7%", None]])
    assert capsys.readouterr().out.splitlines() == [
        "step         share  count",
        "greet         100%   1200",
        "say goodbye     7%      -",
    ]


def test_a_piped_table_keeps_each_row_whole_on_one_line(capsys):
    name, words = "c" * 300, "a long remark " * 40 + "ends"
    table(["id", "remark"], [[name, words], ["short", ""]])
    assert capsys.readouterr().out.splitlines()[1:] == [f"{name}  {words}", "short"]


def test_a_table_shows_markup_as_text_and_no_control_characters(capsys):
    table(["[bold]id"], [["[red]x[/red] :smile:\x1b[2J\nend"]])
    assert capsys.readouterr().out.splitlines() == ["[bold]id", "[red]x[/red] :smile: [2J end"]
