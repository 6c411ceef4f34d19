//! Tables and findings as text, JSON, CSV and HTML.
