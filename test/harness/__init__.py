"""Throwaway PostgreSQL clusters with kappa installed, for the tests, the demo and the benchmark."""

from harness.cluster import Cluster, Connection
from harness.installation import REPO, Installation

__all__ = ["REPO", "Cluster", "Connection", "Installation"]
