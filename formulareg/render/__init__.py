"""Text, HTML, LaTeX and plots. No statistics are computed here."""
