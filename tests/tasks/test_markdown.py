from html import unescape

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kgeflow.display import escape
from kgeflow.tasks.markdown import code, code_block, is_unedited, plain, signed

PIECES = [*"`*_[]()<>!#&|~\\:@a \n", "```", "<img src=x>", "[a](b)", "&amp;", "http://a.b", "**"]
labels = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda own: f"x{''.join(own)}x")
parse = MarkdownIt().enable(["table", "strikethrough"]).parse


@given(labels)
def test_a_label_stays_text(label):
    [_, sentence, _] = parse(plain(label))
    assert [(own.type, own.content) for own in sentence.children] == [("text", label)]
    [_, line, _] = parse(code(label))
    assert [(own.type, own.content) for own in line.children] == [("code_inline", escape(label))]
    [block] = parse(code_block(label))
    assert block.content == f"{label}\n"


def test_ordinary_sentences_stay_readable_as_they_are_stored():
    sentence = "'lives_in' lost 40 %: check it. `kgeflow promote models:/a_b/2` accepts it."
    assert plain(sentence) == sentence
    assert "://" not in plain("http://a.b") != unescape(plain("http://a.b"))


def test_any_edit_makes_a_description_a_persons():
    ours = signed("One.\n\nTwo.")
    assert all(map(is_unedited, [None, "", ours]))
    edits = ["Mine.", f"Mine. {ours}", f"{ours}\n\nMine.", ours.replace("Two", "2")]
    assert not any(map(is_unedited, edits))
