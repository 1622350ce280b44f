import json

import pytest

from ferrule import FerruleError
from ferrule.testing import load_scenarios

SMALLEST = """\
model: ollama:granite
system_prompt: You are a weather desk.
first_user_message: Do I need a coat in Oslo?
functions:
  - {name: weather, description: Current weather, parameters: {type: object, properties: {city: {type: string}}}}
mock_function_outputs: {weather: snow}
"""
TEMPLATE = "first_user_message: '{{Home City}}|{{ note }}'\ndata: "


@pytest.fixture
def load(tmp_path):
    def load(text, name="case.yaml", **others):
        for file, content in {name: text, **{key.replace("_", "."): value for key, value in others.items()}}.items():
            (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_scenarios(tmp_path / name)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALLEST.replace("\n", "\r\n"),
        f"# A title\n---\n\n{SMALLEST}\n\n---\n",
        SMALLEST.replace("system_prompt", "System Prompt").replace("first_user_message", "firstUserMessage"),
        SMALLEST + "checks:\nmax_turns: '1'\nuse_real_llm: yes\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_scenario(load, text):
    (clean,), (saved,) = load(SMALLEST), load(text)
    assert saved.model_copy(update={"max_turns": None}).model_dump() == clean.model_dump()
    assert (clean.name, clean.turns, clean.use_real_llm) == ("case", 1, True)


def test_json_python_and_folders_load_too(load, tmp_path):
    fields = {"first_user_message": "Hi \U0001f600", "functions": "tools.json"}
    (scenario,) = load(json.dumps([fields], indent="\t"), "a.json", tools_json='{"functions": [{"name": "f"}]}')
    assert (scenario.first_user_message, scenario.functions) == ("Hi \U0001f600", {"functions": [{"name": "f"}]})
    load("from ferrule.testing import Scenario\nhello = Scenario(first_user_message='Hi')", "scenarios.py")
    assert [scenario.name for scenario in load_scenarios(tmp_path)] == ["a 1", "hello"]


def test_yaml_keeps_text_as_text(load):
    (scenario,) = load(
        "first_user_message: 42\ncontext: [NO, on, 007, 2026-12-25, 1:30, 1.5, True, ~, {<<: {a: 1}, b: 2}]"
    )
    assert scenario.first_user_message == "42"
    assert scenario.context == ["NO", "on", "007", "2026-12-25", "1:30", 1.5, True, None, {"a": 1, "b": 2}]


@pytest.mark.parametrize(
    "rows",
    [
        'home_city,note\nTromsø,"cold, dark"\nRome,\n',
        "\ufeffHome City;NOTE;\r\n\r\nTromsø;cold, dark;\r\n;;\r\nRome;;\r\n",
        "sep=;\nnote;home_city\ncold, dark;Tromsø\n;Rome",
        'Cities to try,\n,\nhome_city, note\nTromsø , "cold, dark"\nhome_city, note\nRome,\n',
        "extra\thome_city\tnote\r1\tTromsø\tcold, dark\r2\tRome\t\r",
    ],
)
def test_a_data_set_as_spreadsheets_save_it_gives_the_same_scenarios(load, rows):
    scenarios = load(TEMPLATE + "rows.csv", rows_csv=rows)
    assert [(each.name, each.first_user_message) for each in scenarios] == [
        *(("case #1", "Tromsø|cold, dark"), ("case #2", "Rome|"))
    ]


def test_json_lines_keep_their_types_and_values_are_not_filled_in_again(load):
    text = "first_user_message: '{{a}} {{b}}'\ncontext: '{{b}}'\ndata: rows.jsonl"
    (scenario,) = load(text, rows_jsonl='\ufeff\r\n{"A": "{{b}}", "b": [1]}\r\n\r\n')
    assert (scenario.first_user_message, scenario.context) == ("{{b}} [1]", [1])


BOMB = "first_user_message: Hi\ncontext:\n  - &a0 [x, x]\n" + "".join(
    f"  - &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "rows", "cause"),
    [
        (SMALLEST + "max_turn: 2", "", r"case.yaml, line 7: .*Did you mean max_turns"),
        (SMALLEST + "max_turns: 0", "", r"line 7: .*max_turns is wrong"),
        (SMALLEST + "max_turns: 2", "", r"line 7: .*interlocutor_prompt"),
        (SMALLEST + "model: x:y", "", r"line 7: .*given twice"),
        (SMALLEST + "options: {temprature: 0}", "", r"line 7: .*Did you mean temperature"),
        (SMALLEST + "checks:\n - called: weather\n - caled: weather", "", r"line 9: .*Did you mean called"),
        (SMALLEST + "checks:\n - matches: '('", "", r"line 8: .*not a regular expression"),
        (SMALLEST + "checks:\n - contains: ''", "", r"line 8: .*contains cannot be"),
        (SMALLEST + "tools: absent.py", "", r"line 7: There is no file"),
        (SMALLEST + "context: {{city}}", "", r"line 7: .*needs quotes"),
        (SMALLEST + "\tcontext: 1", "", r"line 7: This is not valid YAML"),
        (SMALLEST.replace("{weather:", "{wether:"), "", r"line 6: .*Did you mean weather"),
        (SMALLEST.replace("type: string", "type: text"), "", r"line 4: .*not a valid JSON Schema"),
        (SMALLEST.encode("utf-16"), "", r"line 1: .*Save the file as UTF-8"),
        ("model: x:y", "", r"line 1: .*first_user_message is missing"),
        ("", "", r"line 1: Write a scenario as keys"),
        pytest.param(BOMB, "", r"aliases repeat too much", id="aliases"),
        (TEMPLATE + "rows.csv", "home_city,notes\na,b", r"rows.csv, line 1: .*Did you mean notes"),
        (TEMPLATE + "rows.csv", "home_city,note\na,b\na,b,c", r"rows.csv, line 3: .*3 cells for 2 columns"),
        (TEMPLATE + "rows.csv", "home_city,note\na,b\nTotal: 1", r"rows.csv, line 3: .*1 cells"),
        (TEMPLATE + "rows.csv", 'home_city,note\na,"b\nc,d', r"rows.csv, line 2: This is not valid CSV"),
        (TEMPLATE + "rows.csv", "home_city,note,Note\na,b,c", r"line 1: Two columns"),
        (TEMPLATE + "rows.csv", "home_city,note\nTromsø,b".encode("cp1252"), r"rows.csv, line 2: .*UTF-8"),
        (TEMPLATE + "rows.csv", "home_city,note\n", r"no rows of data"),
        (
            TEMPLATE + "rows.jsonl",
            '{"home_city": 1, "note": 2}\n{"note": 2}',
            r"rows.jsonl, line 2: There is no 'Home City'",
        ),
        ("first_user_message: '{{a}}'\ndata: rows.csv", "a,b\n,1", r"case.yaml, line 1: .*empty.*rows.csv, line 2"),
    ],
)
def test_a_faulty_file_gives_its_name_line_and_cause(load, text, rows, cause):
    with pytest.raises(FerruleError, match=cause):
        load(text, rows_csv=rows, rows_jsonl=rows)


def test_an_entrys_mocks_and_options_add_to_the_files(tmp_path):
    (tmp_path / "desk.yaml").write_text("""
first_user_message: Hi
functions: [{name: refund}, {name: look_up}]
mock_function_outputs: {refund: mocked, look_up: old}
options: {temperature: 0}
scenarios:
  - {mock_function_outputs: {look_up: new}, options: {max_tokens: 5}}
""")
    (scenario,) = load_scenarios(tmp_path / "desk.yaml")
    assert scenario.mock_function_outputs == {"refund": "mocked", "look_up": "new"}
    assert scenario.options == {"temperature": 0, "max_tokens": 5}
