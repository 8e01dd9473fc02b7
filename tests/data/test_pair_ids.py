from core.data.export import pair_ids
from core.importing.sources import load_corpus
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic


def all_ids(corpus):
    return [
        id for s in corpus.speakers for held in (False, True) for id in pair_ids(corpus, s, held)
    ]


def test_each_pair_has_an_id_of_its_own_which_goes_with_the_data(home, town):
    ids = all_ids(town)
    assert len(set(ids)) == len(town.pairs.speaker)
    speaker = town.newcomers[0]
    assert pair_ids(town, town.handle(speaker), True) == pair_ids(town, speaker, True)
    write_corpus("same", synthetic(48, 1200), shots=4)
    write_corpus("other", synthetic(48, 1200, seed=1), shots=4)
    assert all_ids(load_corpus("same")) == ids
    assert not set(all_ids(load_corpus("other"))) & set(ids)
