"""Giving each role as many workers as it needs: processes on one machine, or pods on Kubernetes."""
