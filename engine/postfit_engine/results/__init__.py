"""What the engine answers. These models import no numerics, so the API and the client share them."""
