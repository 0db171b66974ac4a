import torch

from dpobs.models.layers.recurrence import ConvLSTM, apply_keras_hard_sigmoid


def test_conv_lstm_matches_lstm_cell_on_single_pixel():
    lstm = ConvLSTM(3)
    reference = torch.nn.LSTMCell(3, 3)
    reference.weight_ih.data = lstm.from_input.weight[..., 1, 1]
    reference.weight_hh.data = lstm.from_hidden.weight[..., 1, 1]
    reference.bias_ih.data = lstm.from_input.bias
    reference.bias_hh.data = torch.zeros(12)
    actual = expected = None
    for features in torch.randn(3, 2, 3):
        actual = lstm(features[..., None, None], actual)
        expected = reference(features, expected)
        torch.testing.assert_close(torch.stack(actual)[..., 0, 0], torch.stack(expected))


def test_hard_sigmoid_matches_keras_formula():
    values = torch.linspace(-4, 4, 17)
    torch.testing.assert_close(apply_keras_hard_sigmoid(values), (0.2 * values + 0.5).clamp(0, 1))
