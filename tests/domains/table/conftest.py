import pytest
from sklearn.tree import DecisionTreeClassifier

from tests.domains.table.support import encoded, loans


@pytest.fixture(scope="session")
def tree():
    return encoded(DecisionTreeClassifier(max_depth=5, random_state=0)).fit(*loans(300, seed=1, gaps=True))
