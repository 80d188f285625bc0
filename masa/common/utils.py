from masa.factory import make_marl_env

__all__ = ["make_marl_env"]
