import mxnet as mx


def test_the_model_learns_agreement_across_buckets(example):
    perplexity = example.main(["--epochs", "4", "--hidden", "16", "--layers", "1", "--lr", "0.03"])
    # Only the subject (of 4) and the phrase (of 3) are left to chance, in 5 predictions on average.
    assert perplexity < 1.1 * 12 ** (1 / 5)
    assert "lstm_l0_h2h_f_weight" in mx.model.load_params("lstm", 4)[0]
