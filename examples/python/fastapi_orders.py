from fastapi import HTTPException, Request
from pydantic import BaseModel, PositiveInt, ValidationError


class Order(BaseModel):
    item: str
    count: PositiveInt = 1


async def main(request: Request):
    try:
        return Order.model_validate_json(await request.body())
    except ValidationError as error:
        raise HTTPException(422, str(error)) from None
