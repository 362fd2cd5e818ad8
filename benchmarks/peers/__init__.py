"""The tools that Postfit is measured against."""
