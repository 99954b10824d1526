"""Link protocols and metrics, for our models and anyone's."""

from dgnn_fast.evaluation.evaluator import Evaluator as Evaluator
from dgnn_fast.evaluation.evaluator import evaluate as evaluate
