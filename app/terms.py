"""What each system, metric and term means. `glossary` puts these words on the pages.

After a change here, or to a recipe's summary: python -m app.glossary > docs/glossary.md
"""

from dataclasses import dataclass

from core.evaluation.metrics import METRICS
from core.systems.recipes import RECIPES, listed

_HIGHER, _LOWER = " Higher is better.", " Lower is better."


@dataclass(frozen=True)
class Term:
    name: str
    meaning: str
    spellings: tuple[str, ...] = ()  # others than its name, by which a sentence may mention it
    everyday: bool = False  # its name is also an ordinary word, so a sentence never marks it
    id: str = ""  # of a system or a metric, as commands take it


def _term(names: str, meaning: str, everyday: bool = False) -> Term:
    """Make a term. `names` has its name and then its other spellings, with | between them."""
    name, *spellings = names.split("|")
    return Term(name, meaning, tuple(spellings), everyday)


_PEOPLE = (
    _term(
        "newcomer|newcomers",
        "A speaker of whom training saw nothing. A system gets only their first few replies, and "
        "who their friends are.",
    ),
    _term(
        "test newcomer|test newcomers",
        "A newcomer on whom the scores are measured. Nothing is tuned on them.",
    ),
    _term(
        "validation newcomer|validation newcomers",
        "A newcomer on whom settings such as the number of steps are chosen, so that the test "
        "newcomers stay unseen.",
    ),
    _term("training speaker|training speakers", "A speaker whose replies the models trained on."),
    _term(
        "friend|friends",
        "A speaker's neighbour in the social graph. In a play, a character whom they talk with.",
        everyday=True,
    ),
    _term(
        "stranger|strangers",
        "A training speaker who is no friend. Swapping friends for as many strangers shows whether "
        "it matters who the friends are.",
    ),
    _term(
        "community|communities",
        "A closely linked part of the graph, such as the cast of one play.",
        everyday=True,
    ),
    _term("homophily", "How much more alike friends' words are than strangers'. 1 is no more."),
    _term("corpus|corpora", "A set of conversations, with the graph of who knows whom.", True),
    _term("query|queries", "The message that a reply answers.", everyday=True),
    _term(
        "support set",
        "A newcomer's first replies, usually ten, with the messages that they answer: all of "
        "their own words that a system may learn from.",
    ),
    _term("shots|shot|few-shot", "The number of replies in the support set."),
    _term(
        "held-out replies|held-out reply|held-out|held out",
        "A speaker's later replies, which no system gets to see. Systems are scored on them.",
    ),
    _term("real reply|real replies", "What the speaker really answered.", everyday=True),
    _term("earlier turns", "What was said before the message. Only some systems read it."),
)

_METHOD = (
    _term(
        "the paper",
        "“Learning from My Friends: Few-Shot Personalized Conversation Systems via Social "
        "Networks” (Tian et al., AAAI 2021). Its method is PCM+TA.",
        everyday=True,
    ),
    _term("system", "One way of replying as a speaker: the paper's method, or a rival.", True),
    _term("persona", "A system once it has adapted to one speaker."),
    _term("PCM", "Personalized conversation model: the part of PCM+TA that writes the reply."),
    _term(
        "task aggregator|TA|aggregator",
        "The part of PCM+TA that blends a speaker's own vector with those of their friends, and "
        "of their friends' friends. In the paper each speaker is a task.",
    ),
    _term(
        "embedding|embeddings|speaker vector|speaker vectors",
        "A list of numbers that stands for how a speaker talks. Alike speakers have near ones.",
    ),
    _term("v_s|own vector", "A speaker's own embedding, fitted to their support set."),
    _term(
        "h_s",
        "What the task aggregator makes of a speaker's own vector and their friends'. The model "
        "reads it before it replies.",
    ),
    _term("prior", "A first guess at a newcomer's embedding, before any gradient step."),
    _term("φ", "The weights of the conversation model."),
    _term(
        "GCN",
        "Graph convolutional network: the task aggregator's two layers, each of which mixes a "
        "speaker's vector with the mean of their friends'.",
    ),
    _term(
        "Eq. 1|NS Loss|negative sampling",
        "The paper's negative-sampling loss. In training it draws friends' embeddings together, "
        "and pushes strangers' apart.",
    ),
    _term(
        "inner loop|Eq. 2",
        "The few gradient steps on a newcomer's support set that adapt the model to them.",
    ),
    _term(
        "outer loop|Eq. 3|Eq. 4|Eq. 5",
        "The training that moves the starting weights, the task aggregator and the speakers' "
        "vectors to where the inner loop works best.",
    ),
    _term("Algorithm 1", "The paper's training: an inner loop for each episode, then an outer."),
    _term(
        "MAML|meta-learning",
        "Model-agnostic meta-learning: training a model so that a few gradient steps on a few "
        "examples adapt it well.",
    ),
    _term(
        "episode|episodes",
        "One rehearsal in training, in which a training speaker poses as a newcomer.",
    ),
    _term(
        "gradient step|gradient steps",
        "One small change to the weights that makes the support set likelier.",
    ),
    _term("α|step size|learning rate", "How far each gradient step moves the weights."),
    _term(
        "fine-tuning|fine-tuned|+F",
        "Taking gradient steps on a newcomer's support set. In a system's name it is +F.",
    ),
    _term("+SN", "In a system's name: it uses the social network."),
    _term("RAG", "Retrieval-augmented generation: the model reads friends' replies as it writes."),
    _term(
        "overfitting|overfits|overfit",
        "Learning the support set by heart: its loss still falls, while that of the held-out "
        "replies rises.",
    ),
    _term(
        "language model",
        "A network that was pretrained on much public text to predict the next token. It is "
        "frozen here: its weights never change.",
    ),
    _term(
        "backbone",
        "What a system is built on. Small systems learn all that they know from the corpus. "
        "Pretrained ones are the same systems as heads on a language model, and write far better.",
    ),
    _term(
        "head|heads",
        "A small trained network on top of a frozen language model, which shifts the "
        "probabilities of its next token.",
        everyday=True,
    ),
    _term("LoRA", "Low-rank adaptation: a few added weights that adjust a frozen model."),
    _term("token|tokens", "A word or a piece of one. A model reads and writes a token at a time."),
    _term("logits", "A model's raw scores for the next token, before they become probabilities."),
    _term("prompt", "The text that a language model reads before it writes.", everyday=True),
    _term(
        "persona strength",
        "How far a reply is pushed from what the system would say as nobody. 0 is nobody, 1 is "
        "the system as it is scored, and more exaggerates the speaker.",
    ),
    _term("seed|seeds", "The number that fixes the random choices. Another gives another sample."),
    _term("temperature", "How much chance there is in each choice of a token. Low is cautious."),
    _term("top-k", "Each token is drawn from only this many of the likeliest."),
)

_TABLES = (
    _term(
        "Table 1",
        "The paper's main comparison: its method, PCM+TA, against the systems that came before.",
    ),
    _term(
        "Table 2|ablations|ablation",
        "The paper's ablations: PCM+TA with a part taken out or changed, to see what it adds.",
    ),
    _term("Table 3", "The paper's human evaluation, in which people rate replies."),
    _term("Table 4", "The paper's test of whether friends' embeddings lie near each other."),
    _term("Past the paper", "Systems that Friendshot adds, and the paper does not have."),
    _term("Context models", "Older recurrent models, which ignore who is speaking."),
    _term(
        "retrieval baseline|retrieval baselines|floor|floors",
        "A system that only repeats someone's real reply. A model has to beat it.",
    ),
    _term("ceiling", "What the speakers' real replies score in the same test."),
    _term(
        "control|controls",
        "The same system with one thing changed, such as strangers for friends or fewer shots.",
        everyday=True,
    ),
    _term(
        "gain|gains",
        "The percentage by which perplexity, or bits per byte, is lower than another system's."
        + _HIGHER,
        everyday=True,
    ),
    _term(
        "95% interval|interval|intervals",
        "The range in which a score would probably lie with other newcomers of the same kind.",
    ),
    _term(
        "paired test",
        "A comparison of two systems on the very same replies, with each speaker as one sample.",
    ),
    _term(
        "beyond noise|within noise",
        "A difference is beyond noise if its 95% interval leaves out 0. Within noise, it is a tie.",
    ),
    _term(
        "▲|▼",
        "Above (▲) or below (▼) the system that it is compared with, beyond noise. Whether that "
        "is better depends on the metric.",
    ),
    _term("≤", "An upper bound: the true figure is this or lower."),
    _term("p|p-value", "How often luck alone would give so large a difference.", everyday=True),
    _term(
        "Holm's correction|Corrected",
        "It raises each p-value to allow for the number of comparisons that were made.",
        everyday=True,
    ),
    _term("Parameters", "All of a system's weights, the frozen ones included.", everyday=True),
    _term("run", "One training of a system, with its settings and weights.", everyday=True),
    _term("bundled", "It comes with Friendshot, and was not trained or scored in your workspace."),
    _term("sweep|sweeps", "Runs of one system that differ in a single setting."),
    _term("signature", "One line with all that a score depends on, so that it can be repeated."),
    _term("dialect share", "In a synthetic corpus, the share who talk as their community does."),
    _term("UMAP|PCA", "A way to flatten embeddings into a map. Its axes mean nothing."),
    _term("TF-IDF", "Word counts in which a rare word weighs more than a common one."),
)

_MEASURES = (
    _term(
        "loss",
        "How surprised a model is by the real replies: minus the log of their probability, for "
        "each token." + _LOWER,
        everyday=True,
    ),
    _term("training loss", "The loss on the replies that a model is being trained on." + _LOWER),
    _term(
        "validation loss",
        "The loss on validation newcomers. When it rises the model is overfitting, so the weights "
        "of its lowest point are the ones that are kept." + _LOWER,
    ),
    _term(
        "nats|nats per token|nat",
        "The unit of loss, by the natural logarithm. 0.01 nats less for each token is 1% lower "
        "perplexity." + _LOWER,
    ),
    _term("bits", "A unit of surprise. A reply that costs one bit less is twice as likely."),
    _term("likelihood", "The probability that a system gives to the real reply." + _HIGHER),
    _term(
        "cosine|cosines",
        "How alike two vectors are: 1 if they point the same way, and 0 if they are unrelated.",
    ),
    _term(
        "γ-c|γ",
        "How often a speaker's embedding is nearer to a friend's than to a stranger's, by a cosine "
        "of more than c. At c = 0, guessing gives 0.5." + _HIGHER,
    ),
    _term(
        "hidden γ-c|friend hidden|fair test",
        "γ-c with the friend left out of the speaker's embedding. This is the fair test, as an "
        "embedding that is built from a friend is near them anyway." + _HIGHER,
    ),
    _term("Longest run", "The most words in a row that a reply shares with a friend's message."),
    _term("H-Appr", "Raters' mean, from 1 to 5, for how well a reply fits the message." + _HIGHER),
    _term("H-Div", "Raters' mean, from 1 to 5, for how varied a system's replies are." + _HIGHER),
    _term("H-Cons", "Raters' mean, from 1 to 5, for sounding like the speaker." + _HIGHER),
    _term(
        "attention check|attention checks",
        "An item with a real reply and the same words scrambled. A careful rater prefers the real.",
    ),
    _term("Bradley-Terry", "A system's strength, fitted to its wins and losses." + _HIGHER),
    _term("Krippendorff's α", "How far raters agree: 1 is fully, and 0 is by chance." + _HIGHER),
    _term("Spearman correlation", "How far two measures rank alike, from \N{MINUS SIGN}1 to 1."),
)

_METRIC_MEANINGS = {
    "ppl": "How surprised a system is by the speaker's real replies: as if it chose each token "
    "among this many. It compares only systems with the same tokens." + _LOWER,
    "bpb": "How surprised a system is by the speaker's real replies, for each byte of their text. "
    "Unlike perplexity, it compares any two models." + _LOWER,
    "speaker_match": "How often a real reply is likelier to the system as its true speaker than as "
    "any of nine others. Guessing gives 0.1." + _HIGHER,
    "style_match": "How often a system's own reply is written more like its speaker's real ones "
    "than like any of nine others'. Guessing gives 0.1." + _HIGHER,
    **{
        f"bleu{order}": f"How many of a reply's {runs} are also in the real reply, from 0 to 100."
        + _HIGHER
        for order, runs in enumerate(
            ["words", *(f"runs of up to {count} words" for count in ("two", "three", "four"))], 1
        )
    },
    "nist": "Words shared with the real reply, where rare ones count for more." + _HIGHER,
    "cider": "Phrases shared with the real reply, weighted by TF-IDF, from 0 to 10." + _HIGHER,
    "dist1": "Variety: the share of all the words of a system's replies that differ." + _HIGHER,
    "dist2": "Variety: the share of all the word pairs of its replies that differ." + _HIGHER,
    "grd_f1": "How far a reply's content words are those of the speaker's history." + _HIGHER,
    "toksim": "The TF-IDF cosine between a reply's words and the speaker's history." + _HIGHER,
    "copy_rate": "The share of a reply's words that lie in a run of five copied from the speaker "
    "or a friend. Neither way is better, but copying inflates Grd-F1 and TokSim.",
    "length": "The mean number of words in a reply. Neither way is better.",
}
_METRICS = tuple(
    Term(METRICS[metric].title, meaning, everyday=metric == "length", id=metric)
    for metric, meaning in _METRIC_MEANINGS.items()
)

# A recipe's summary is for those who know the field. Compare's first cards have these instead.
IN_PLAIN_WORDS = {
    "seq2seq": "An older kind of network, which answers alike for every speaker.",
    "transformer": "The model that knows nobody, and answers alike for every speaker.",
    "transformer-f": "The Transformer, trained a little further on the speaker's own replies.",
    "transformer-wide-f": "Transformer+F made as large as PCM+TA, to see if size alone helps.",
    "paml": "A model that has practised learning a speaker from a few of their replies.",
    "speaker-f-sn": "It takes the speaker for the average of their friends, then corrects that "
    "from their replies.",
    "vhucm-f-sn": "Like Speaker+F+SN, but it knows the friends by their places in the graph.",
    "pcm-ta-no-selfemb": "PCM+TA whose first guess at the speaker comes from their friends alone.",
    "pcm-ta": "It guesses how a newcomer talks from their friends, then learns from their replies.",
}
_SYSTEM_OPENINGS = {
    "pcm-ta": "The paper's method: a personalized conversation model (PCM) with a task aggregator "
    "(TA). ",
    "voice": "Friendshot's own system, which the paper lacks. ",
}


def _system(system: str) -> Term:
    plain = f"{IN_PLAIN_WORDS[system]} In the field's words: " if system in IN_PLAIN_WORDS else ""
    meaning = _SYSTEM_OPENINGS.get(system, "") + plain + RECIPES[system].summary
    return Term(RECIPES[system].name, meaning, id=system)


SECTIONS = {
    "Speakers and their replies": _PEOPLE,
    "The method": _METHOD,
    "Systems": tuple(map(_system, listed())),
    "Metrics": _METRICS + _MEASURES,
    "Tables and tests": _TABLES,
}
