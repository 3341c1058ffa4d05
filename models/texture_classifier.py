from fracsrf_pl.models.scoring import ScoredModule
class TextureClassifier(ScoredModule): method="fisher"
