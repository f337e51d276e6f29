"""Attackers, the certificate and the verdict. Sees only releases and labels."""
