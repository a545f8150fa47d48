from spherule.engine.refinement.lloyd import lloyd as progressive

__all__ = ["progressive"]
