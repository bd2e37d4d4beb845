from tensorplan.evaluation.tolerances import tolerances_of
from tests import oracle


def test_an_einsum_of_small_integers_must_be_exact():
    einsum = 'y = Einsum<equation = "ij,jk->ik">(a, b)'
    model = oracle.model(f"g (int8[2, 3] a, int8[3, 2] b) => (int8[2, 2] y) {{ {einsum} }}")
    assert tolerances_of(model)["y"].step == 0
