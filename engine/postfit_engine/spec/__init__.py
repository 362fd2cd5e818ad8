"""What a caller may ask for. These models import no numerics, so the API and the client share them."""
