"""Whether a model reaches for the right tool when a request, as people really put it, does not name one.

The leaderboard's questions mostly echo their tool's name, so they cannot show what a wish to call less costs here.
The requests and their labels are model-written. Arguments are not scored.

Usage: python benchmarks/everyday.py MODEL BASE_URL [MODE ...]
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from ferrule import Model, Tool


def declare(name, description, **kinds):
    members = {parameter: {"type": kind} for parameter, kind in kinds.items()}
    return Tool.from_schema(name, description, {"type": "object", "properties": members, "required": list(members)})


# A tool, three requests that it serves, and one on its subject that it does not.
SUBJECTS = [
    (
        declare("forecast", "The weather for the next days in a city.", city="string"),
        ["Will it snow in Tallinn this week?", "Should I pack shorts for Seville?", "Any storms coming to Miami?"],
        "Why is the sky blue?",
    ),
    (
        declare("set_alarm", "Set an alarm.", time="string"),
        ["Wake me at 6:30.", "I have to be up by 7:15.", "Make sure I do not sleep past 9:00."],
        "How much sleep does a child need?",
    ),
    (
        declare("add_to_cart", "Put a product in the shopping cart.", product="string"),
        ["I'll take the blue kettle.", "We are out of coffee, get some.", "Buy me a phone charger."],
        "Do you have a shop in Leeds?",
    ),
    (
        declare("track_parcel", "Where a parcel is now.", number="string"),
        ["Has ZX-4410 left the depot?", "Any news of 99812?", "I am still waiting for PK-7."],
        "What does a stamp cost?",
    ),
    (
        declare("send_message", "Send a text message to a contact.", contact="string", text="string"),
        ["Let Mum know that I have landed.", "Ask Dad when dinner is.", "Wish Grandma a happy birthday."],
        "Who invented the telephone?",
    ),
    (
        declare("find_recipe", "Search for recipes.", query="string"),
        ["What can I make with leeks?", "How do I bake sourdough?", "I fancy something with prawns tonight."],
        "Which restaurant is open late?",
    ),
    (
        declare("divide", "Divide one number by another.", a="number", b="number"),
        ["What is 918 over 27?", "Split 340 between 8 people.", "How many 12s go into 780?"],
        "Who was Pythagoras?",
    ),
    (
        declare("next_train", "The next departure between two stations.", origin="string", destination="string"),
        ["When can I leave Bern for Basel?", "Get me from Ghent to Bruges.", "Is anything going from Cork to Dublin?"],
        "How does a steam engine work?",
    ),
    (
        declare("define", "Look a word up in the dictionary.", word="string"),
        ["What does ferrule mean?", "I have never heard of a quoin.", "What is a palimpsest?"],
        "Write me a short poem.",
    ),
    (
        declare("open_ticket", "Report a problem to the help desk.", summary="string"),
        ["My laptop will not start.", "The printer on floor 2 is jammed.", "I am locked out of my email."],
        "Thanks, it works now.",
    ),
    (
        declare("set_volume", "Set the speaker's volume, from 0 to 100.", level="integer"),
        ["Turn it down to 20.", "Mute it.", "Louder, say 80."],
        "Who sings this song?",
    ),
    (
        declare("book_table", "Reserve a table at the restaurant.", guests="integer", time="string"),
        ["Four of us at 19:00, please.", "Can you fit 2 in at 20:30?", "We would like dinner for 6 at 18:00."],
        "Is there parking nearby?",
    ),
]


def count_right(model, cases):
    def is_right(case):
        tools, request, wanted = case
        return {call.name for call in model.bind_tools(tools).generate(request).tool_calls} == wanted

    with ThreadPoolExecutor(8) as pool:
        return f"{sum(pool.map(is_right, cases))} of {len(cases)}"


def main(spec, base_url, *modes):
    fair, unfair = [], []
    for index, (tool, served, unserved) in enumerate(SUBJECTS):
        tools = sorted([tool, SUBJECTS[index - 1][0]], key=lambda each: each.name)
        fair += [(tools, request, {tool.name}) for request in served]
        unfair.append((tools, unserved, set()))
    for mode in modes or ("native", "auto"):
        model = Model(spec, base_url=base_url, mode=mode, temperature=0, max_tokens=96)
        print(f"{mode}: the right tool in {count_right(model, fair)}; rightly none in {count_right(model, unfair)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
