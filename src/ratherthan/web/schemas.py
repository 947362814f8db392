"""The shapes of the JSON API, from which its OpenAPI description is made."""

from pydantic import BaseModel, ConfigDict, Field

from ratherthan.api.browsing import ListedImage, Use
from ratherthan.concepts.names import ConceptJson
from ratherthan.concepts.naming.vocabulary import LONGEST_NAME


class Problem(BaseModel):
    detail: str = Field(description="The cause, then the remedy.")


class ConfusionCell(BaseModel):
    label: str
    prediction: str
    count: int


class GalleryInfo(BaseModel):
    model: str
    layer: str
    classes: list[str]
    images: int
    accuracy: float
    fingerprint: str | None = Field(description="Stands for the concepts, and changes when they are fitted anew.")
    confusion: list[ConfusionCell] = Field(description="The cells of the confusion matrix that are not 0.")


class ImagePage(BaseModel):
    total: int
    images: list[ListedImage]


class Upload(BaseModel):
    id: str = Field(description="Stands for the image wherever an index does.")


class Heatmaps(BaseModel):
    """A concept drawn on both images, as data URIs."""

    id: int
    query: str
    near_miss: str | None = None


class Crop(BaseModel):
    index: int = Field(description="The image that it is cut from.")
    picture: str = Field(description="A data URI.")


class Examples(BaseModel):
    id: int
    crops: list[Crop]


class ConceptInfo(ConceptJson):
    """A concept, and the classes that rely on it most."""

    uses: list[Use]


class ConceptChange(BaseModel):
    """A field that is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(None, max_length=LONGEST_NAME, description="Null or empty takes the manual name away.")
    previous_name: str | None = Field(
        None, description="The name that you saw, or null for none. Any other manual name is then kept, with 409."
    )
    spurious: bool | None = None


class Command(BaseModel):
    command: str | None = Field(description="Null while no concept is marked as spurious.")
