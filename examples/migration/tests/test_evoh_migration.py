from evoh.testing import check_environment


def test_it_keeps_the_contract():
    check_environment("migration")
