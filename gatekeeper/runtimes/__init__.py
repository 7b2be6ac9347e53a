"""Whatever starts and stops engines, behind `base.Runtime`."""
